# Arranging: the task asks to see a pair that the level does not have yet. Model-written, roughly
# from easy to hard.
version: 1
problems:
  # Two objects in a small room.
  - name: side_by_side
    task: next_ball_red_square_green
    level: |
      ## ## ## ## ## ## ##
      ## or .. .. .. .. ##
      ## .. .. ^. .. .. ##
      ## .. .. .. .. sg ##
      ## ## ## ## ## ## ##

  # A key is to lie beside a door.
  - name: doormat
    task: next_key_blue_door
    level: |
      ## ## ## ## ## ## ## ##
      ## ## ## -p ## ## ## ##
      ## .. .. .. .. .. .. ##
      ## .. v. .. .. .. .. ##
      ## .. .. .. .. .. kb ##
      ## ## ## ## ## ## ## ##

  # The pocket holds one half of the pair.
  - name: already_holding
    task: next_ball_yellow_key_grey
    level: |
      ## ## ## ## ## ## ## ## ##
      ## >. .. .. .. .. .. .. ##
      ## .. ## ## ## ## ## .. ##
      ## .. ## k# .. .. .. .. ##
      ## ## ## ## ## ## ## ## ##
      pocket: oy

  # Two equal balls, among others that differ.
  - name: twins
    task: next_ball_purple_ball_purple
    level: |
      ## ## ## ## ## ## ## ## ## ##
      ## op .. .. ## .. .. or .. ##
      ## .. .. .. ## .. .. .. .. ##
      ## .. ^. .. .. .. .. .. .. ##
      ## .. .. .. ## .. ob .. .. ##
      ## og .. .. ## .. .. .. op ##
      ## ## ## ## ## ## ## ## ## ##

  # Three doors, of which the task names one by its colour and state.
  - name: the_right_door
    task: next_square_red_door_green_closed
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## ## +g ## ## ## -b ## ## ## -g ## ##
      ## .. .. .. .. .. .. .. .. .. .. .. ##
      ## .. .. ## .. .. ^. .. .. ## .. .. ##
      ## .. .. ## .. .. .. .. .. ## .. .. ##
      ## sr .. .. .. .. .. .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # The key is behind a wall with one opening, so the ball goes to the key.
  - name: showcase
    task: next_ball_blue_key_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ##
      ## ob .. .. .. .. .. .. .. ##
      ## .. ## ## ## ## ## ## .. ##
      ## .. ## .. .. .. .. ## .. ##
      ## ^. ## .. ## ## ky ## .. ##
      ## .. ## .. ## ## ## ## .. ##
      ## .. .. .. .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ##

  # The door must be open when the ball lies beside it.
  - name: open_then_furnish
    task: next_ball_green_door_red_open then front_square
    level: |
      ## ## ## ## ## ## ## ## ## ## ##
      ## og .. .. .. ## .. .. .. .. ##
      ## .. .. .. .. ## .. .. .. .. ##
      ## .. >. .. .. -r .. .. .. sy ##
      ## .. .. .. .. ## .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ##

  # The same ball is paired twice.
  - name: change_partners
    task: next_ball_grey_square_blue then next_ball_grey_key_red
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## sb .. .. .. .. ## .. .. .. .. .. ##
      ## .. .. .. .. .. ## .. .. .. .. .. ##
      ## .. .. o# .. .. .. .. .. .. ## .. ##
      ## .. .. ^. .. .. ## .. .. .. ## kr ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # The only cell beside the door is occupied.
  - name: taken_seat
    task: next_key_purple_door_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. .. .. ## ## ## ##
      ## .. kp .. .. .. ## ## ## ##
      ## .. .. >. .. .. .. s# xy ##
      ## .. .. .. .. .. ## ## ## ##
      ## .. .. .. .. .. ## ## ## ##
      ## ## ## ## ## ## ## ## ## ##

  # Two pairs, whose halves start at opposite ends.
  - name: two_couples
    task: any_order(next_ball_red_square_red, next_ball_blue_square_blue)
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## or .. .. ## ## ## ## ## .. .. sr ##
      ## .. .. .. .. .. .. .. .. .. .. .. ##
      ## .. .. .. ## ## ^. ## ## .. .. .. ##
      ## .. .. .. .. .. .. .. .. .. .. .. ##
      ## sb .. .. ## ## ## ## ## .. .. ob ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Both pairs must be seen at once, with the square in the middle.
  - name: sandwich
    task: next_ball_green_square_grey and next_square_grey_key_green
    level: |
      ## ## ## ## ## ## ## ## ##
      ## og .. .. .. .. .. .. ##
      ## .. .. .. ## .. .. .. ##
      ## .. ^. .. .. .. s# .. ##
      ## .. .. .. ## .. .. .. ##
      ## kg .. .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ##

  # A key is to lie beside its door before it opens it.
  - name: still_locked
    task: next_key_red_door_red_locked then next_square_blue_door_red_open
    level: |
      ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. .. .. .. ## .. .. ##
      ## .. v. .. .. .. .. ## .. sb ##
      ## .. .. ## ## .. .. xr .. .. ##
      ## kr .. ## ## .. .. ## .. .. ##
      ## ## ## ## ## ## ## ## ## ## ##

  # The pair counts only while the agent holds a third thing.
  - name: hands_not_empty
    task: next_ball_yellow_square_purple and carrying_key_grey
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## oy .. .. .. ## .. .. .. ## .. .. k# ##
      ## .. .. .. .. -g .. .. .. ## .. .. .. ##
      ## .. .. .. .. ## .. ^. .. -b .. .. .. ##
      ## .. .. ob .. ## .. .. .. ## .. .. sp ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Three parcels, each for the door of its own colour.
  - name: deliveries
    task: next_square_red_door_red then next_square_green_door_green then next_square_blue_door_blue
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## ## ## ## ## -r ## ## ## ## ## ## ## ## ##
      ## sg .. .. .. .. .. .. .. ## .. .. .. sb ##
      ## .. .. ## ## ## .. .. .. ## .. .. .. .. ##
      ## .. .. ## ## ## .. ^. .. .. .. .. .. .. ##
      ## xb .. .. .. .. .. .. .. ## .. .. .. .. ##
      ## ## .. .. ## ## ## .. .. ## ## .. ## ## ##
      ## ## .. .. ## ## ## .. .. .. .. .. .. xg ##
      ## ## sr .. .. .. .. .. ## ## ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # A row of four is built across a divided level, and seen whole at the end.
  - name: procession
    task: |
      next_ball_red_key_blue
      then next_square_yellow_key_blue
      then next_ball_red_key_blue and next_square_yellow_key_blue and next_ball_purple_square_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## or .. .. .. ## .. .. .. .. .. ## .. .. .. op ##
      ## .. .. .. .. -# .. .. .. .. .. ## .. .. .. .. ##
      ## .. .. .. .. ## .. .. ^. .. .. xg .. .. .. .. ##
      ## ## ## ## ## ## .. .. .. .. .. ## ## ## ## ## ##
      ## sy .. .. .. ## .. .. .. .. .. ## .. .. .. kb ##
      ## .. .. .. .. .. .. .. .. .. .. -y .. .. .. .. ##
      ## .. .. .. kg ## .. .. .. .. .. ## .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
